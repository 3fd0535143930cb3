add_subdirectory(cpu)
add_subdirectory(vulkan)
gradc_library(reference gradc_device)
