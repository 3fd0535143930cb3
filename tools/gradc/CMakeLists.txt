find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(gradc ${sources})
target_link_libraries(gradc PRIVATE gradc_regression gradc_autotune gradc_fuzz gradc_train gradc_finetune gradc_decode gradc_report CLI11::CLI11)
target_compile_definitions(gradc PRIVATE GRADC_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and -O1 compiles in half the time.
target_compile_options(gradc PRIVATE -O1)
set_target_properties(gradc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
gradc_embed(gradc ${CMAKE_CURRENT_SOURCE_DIR}/embedded embedded_files.inc)
gradc_warnings(gradc)
