# Names every missing system package at once, before find_package would stop at the first with a page of advice.
function(gradc_fail_for_packages)
  list(JOIN ARGN " " packages)
  message(FATAL_ERROR "gradc needs system packages that are not installed. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install ${packages}\n")
endfunction()

function(gradc_require_system_packages)
  set(headers
    libcli11-dev=CLI/App.hpp nlohmann-json3-dev=nlohmann/json.hpp libfmt-dev=fmt/core.h libhwy-dev=hwy/highway.h
    zlib1g-dev=zlib.h libicu-dev=unicode/ucnv.h libvulkan-dev=vulkan/vulkan_core.h libvulkan-volk-dev=volk.c
    glslang-dev=glslang/build_info.h spirv-tools=spirv-tools/libspirv.h
    libspirv-cross-c-shared-dev=spirv_cross/spirv_cross.hpp libonnx-dev=onnx/onnx.proto
    libprotobuf-dev=google/protobuf/message_lite.h)
  set(missing "")
  foreach(row ${headers})
    string(REGEX MATCH "(.+)=(.+)" ignored ${row})
    unset(found)
    find_file(found ${CMAKE_MATCH_2} NO_CACHE HINTS ${GRADC_GLSLANG_PREFIX}/include ${PROJECT_SOURCE_DIR}/.deps/glslang/include)
    if(NOT found)
      list(APPEND missing ${CMAKE_MATCH_1})
    endif()
  endforeach()
  find_program(protoc protoc NO_CACHE)
  if(NOT protoc)
    list(APPEND missing protobuf-compiler)
  endif()
  if(missing)
    gradc_fail_for_packages(${missing})
  endif()
endfunction()
