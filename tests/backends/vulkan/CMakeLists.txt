gradc_suite(vulkan gradc_vulkan gradc_reference)
# The plain loops that check products and attention would be slow without it.
set_source_files_properties(products_test.cpp attention_test.cpp PROPERTIES COMPILE_OPTIONS -O1)

# The validator that comes with glslang. Debian's predates cooperative matrices.
if(GRADC_GLSLANG_LIBRARIES)
  list(GET GRADC_GLSLANG_LIBRARIES 0 library)
  get_filename_component(validator ${library}/../../bin/spirv-val ABSOLUTE)
  if(EXISTS ${validator})
    target_compile_definitions(test_vulkan PRIVATE GRADC_SPIRV_VAL="${validator}")
  endif()
endif()

# tests/cli/devices_test.py has gradc load this as libvulkan.so.1.
find_library(GRADC_VULKAN_LOADER vulkan REQUIRED)
add_library(faulty_driver SHARED faulty_driver/loader.cpp)
target_link_libraries(faulty_driver PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(faulty_driver PRIVATE GRADC_VULKAN_LOADER="${GRADC_VULKAN_LOADER}")
set_target_properties(faulty_driver PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/faulty_driver)
