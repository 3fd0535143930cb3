find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  return()  # The command-line suite reports it.
endif()

add_test(NAME releases COMMAND ${Python3_EXECUTABLE} -B -m unittest release_test WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(releases PROPERTIES ENVIRONMENT "GRADC=$<TARGET_FILE:gradc>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
