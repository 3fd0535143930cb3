add_subdirectory(cpu)
add_subdirectory(vulkan)
gradc_library(reference gradc_device)

add_library(gradc_backends STATIC backends.cpp)
target_link_libraries(gradc_backends PUBLIC gradc_device PRIVATE gradc_cpu gradc_vulkan gradc_reference)
gradc_warnings(gradc_backends)
