# libgradc.so is linked from the same static libraries as the program.
add_library(gradc_shared SHARED gradc.cpp)
add_library(gradc::gradc ALIAS gradc_shared)
target_link_libraries(gradc_shared PRIVATE gradc_runtime)
target_link_options(gradc_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(gradc_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib>)
target_compile_features(gradc_shared PUBLIC cxx_std_17)
set_target_properties(gradc_shared PROPERTIES
  OUTPUT_NAME gradc EXPORT_NAME gradc LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  VERSION ${PROJECT_VERSION} SOVERSION 0.1)  # Later versions only add to the interface.
gradc_warnings(gradc_shared)
