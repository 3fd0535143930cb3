# The lite runtime, linked statically: loading the shared one would cost every run, ONNX or not, milliseconds.
set(Protobuf_USE_STATIC_LIBS ON)
find_package(Protobuf REQUIRED)
find_file(GRADC_ONNX_SCHEMA onnx/onnx.proto REQUIRED)
protobuf_generate_cpp(schema_source schema_header ${GRADC_ONNX_SCHEMA})
add_library(onnx_schema STATIC ${schema_source} ${schema_header})
target_include_directories(onnx_schema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(onnx_schema SYSTEM PUBLIC ${Protobuf_INCLUDE_DIRS})
# The static one is not position-independent, so libgradc.so takes the shared one.
find_library(GRADC_SHARED_PROTOBUF libprotobuf-lite.so REQUIRED)
target_link_libraries(onnx_schema INTERFACE
  $<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>,${GRADC_SHARED_PROTOBUF},${Protobuf_LITE_LIBRARY}>)

gradc_library(onnx gradc_model gradc_compiler onnx_schema)
target_compile_options(gradc_onnx PRIVATE -O1)
set_source_files_properties(${schema_source} PROPERTIES COMPILE_OPTIONS -O1)
