find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  return()  # The command-line suite reports it.
endif()

file(GLOB suites CONFIGURE_DEPENDS *_test.py)
foreach(suite ${suites})
  get_filename_component(name ${suite} NAME_WE)
  add_test(NAME onnx_${name} COMMAND ${Python3_EXECUTABLE} -B -m unittest ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(onnx_${name} PROPERTIES ENVIRONMENT "GRADC=$<TARGET_FILE:gradc>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
endforeach()

# Small models whose answers come from ONNX Runtime, PyTorch or a closed form.
foreach(device cpu ref vulkan)
  add_test(NAME onnx_cases_${device} COMMAND gradc test ${CMAKE_CURRENT_SOURCE_DIR}/cases --device ${device})
endforeach()

set(GRADC_ONNX_NODE_TESTS /usr/share/libonnx-testdata/data/node CACHE PATH "The node tests of Debian's libonnx-testdata")
foreach(device cpu vulkan)
  add_test(NAME onnx_nodes_${device} COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/onnx-node-tests
    --gradc $<TARGET_FILE:gradc> --device ${device} --folder ${GRADC_ONNX_NODE_TESTS} --passing ${CMAKE_CURRENT_SOURCE_DIR}/passing.txt)
endforeach()
