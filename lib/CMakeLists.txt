# Each library may include only those above it.
find_package(nlohmann_json REQUIRED)
gradc_library(support fmt::fmt nlohmann_json::nlohmann_json)
gradc_library(tensor gradc_support)
gradc_library(graph gradc_tensor)
add_subdirectory(formats)
gradc_library(compiler gradc_graph)
add_subdirectory(cpu)
add_subdirectory(vulkan)
