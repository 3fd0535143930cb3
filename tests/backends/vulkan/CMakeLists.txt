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
