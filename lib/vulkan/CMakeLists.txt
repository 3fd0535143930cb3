option(GRADC_DEBIAN_ONLY "Use only the system's glslang and Vulkan headers, even where there are newer ones" OFF)
set(GRADC_GLSLANG_PREFIX "" CACHE PATH "A prefix with conda-forge's glslang and libvulkan-headers (default: .deps/glslang)")

set(glslang_prefix ${GRADC_GLSLANG_PREFIX})
if(GRADC_DEBIAN_ONLY)
  set(glslang_prefix "")
elseif(NOT glslang_prefix AND EXISTS ${PROJECT_SOURCE_DIR}/.deps/glslang/include/glslang)
  set(glslang_prefix ${PROJECT_SOURCE_DIR}/.deps/glslang)
endif()

find_library(SPIRV_CROSS_CORE spirv-cross-core REQUIRED)
gradc_library(vulkan gradc_compiler Threads::Threads ${CMAKE_DL_LIBS} ${SPIRV_CROSS_CORE})

if(glslang_prefix)
  # Loaded at run time, when a shader is not in the cache. An install puts GRADC_GLSLANG_LIBRARIES in lib/gradc.
  set(glslang_headers ${glslang_prefix}/include)
  target_include_directories(gradc_vulkan SYSTEM PUBLIC $<BUILD_INTERFACE:${glslang_headers}>)
  target_compile_definitions(gradc_vulkan PRIVATE GRADC_GLSLANG_FOLDER="${glslang_prefix}/lib")
else()
  find_path(GRADC_SYSTEM_GLSLANG glslang/Include/glslang_c_interface.h REQUIRED)
  set(glslang_headers ${GRADC_SYSTEM_GLSLANG})
  # Debian's CMake package for glslang names tools that its libraries' package does not hold.
  foreach(name glslang SPIRV MachineIndependent GenericCodeGen OSDependent OGLCompiler HLSL
               glslang-default-resource-limits SPIRV-Tools-opt SPIRV-Tools)
    find_library(GRADC_LIBRARY_${name} ${name})
    if(GRADC_LIBRARY_${name})
      list(APPEND glslang_libraries ${GRADC_LIBRARY_${name}})
    endif()
  endforeach()
  target_link_libraries(gradc_vulkan PRIVATE -Wl,--start-group ${glslang_libraries} -Wl,--end-group)
endif()

if(NOT EXISTS ${glslang_headers}/glslang/build_info.h OR NOT EXISTS ${glslang_headers}/vulkan/vulkan_core.h)
  message(FATAL_ERROR "${glslang_headers} lacks glslang or the Vulkan headers; scripts/setup installs them")
endif()
file(STRINGS ${glslang_headers}/glslang/build_info.h major REGEX "define GLSLANG_VERSION_MAJOR [0-9]+$")
string(REGEX MATCH "[0-9]+$" major "${major}")
file(STRINGS ${glslang_headers}/vulkan/vulkan_core.h has_bfloat16 REGEX "define VK_KHR_shader_bfloat16 ")
if(major GREATER_EQUAL 16 AND has_bfloat16)
  set(matrix_units 1)
else()
  set(matrix_units 0)
  message(STATUS "glslang ${major} and these Vulkan headers predate cooperative matrices: building without matrix units")
endif()
target_compile_definitions(gradc_vulkan PUBLIC GRADC_MATRIX_UNITS=${matrix_units} PRIVATE GRADC_GLSLANG_MAJOR=${major})

set(private_libraries "")
if(glslang_prefix)
  foreach(name glslang.so.${major} glslang-default-resource-limits.so.${major} SPIRV-Tools.so SPIRV-Tools-opt.so)
    list(APPEND private_libraries ${glslang_prefix}/lib/lib${name})
  endforeach()
endif()
set(GRADC_GLSLANG_LIBRARIES ${private_libraries} CACHE INTERNAL "")

file(GLOB shaders CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/shaders/*)
add_custom_command(
  OUTPUT shader_files.inc
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/shaders -DOUTPUT=shader_files.inc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_shaders.cmake
  DEPENDS ${shaders} embed_shaders.cmake)
target_sources(gradc_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/shader_files.inc)
target_include_directories(gradc_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
