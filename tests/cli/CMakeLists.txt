find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  add_test(NAME cli_needs_python3 COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()

# Each *_test.py drives the built program as a script would, with the standard library alone.
file(GLOB suites CONFIGURE_DEPENDS *_test.py)
foreach(suite ${suites})
  get_filename_component(name ${suite} NAME_WE)
  add_test(NAME cli_${name} COMMAND ${Python3_EXECUTABLE} -B -m unittest ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(cli_${name} PROPERTIES ENVIRONMENT GRADC=$<TARGET_FILE:gradc>)
endforeach()
set_tests_properties(cli_run_test PROPERTIES RUN_SERIAL ON)  # One of its tests takes 20 GiB.
