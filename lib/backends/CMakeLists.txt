add_subdirectory(cpu)
add_subdirectory(vulkan)
gradc_library(reference gradc_device)
gradc_library(backends gradc_cpu gradc_vulkan gradc_reference)
