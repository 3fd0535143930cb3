# gradc_library(vulkan ...)
