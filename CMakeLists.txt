cmake_minimum_required(VERSION 3.22)
project(gradc VERSION 0.1.0 DESCRIPTION "A tensor-graph compiler and runner for the CPU and Vulkan" LANGUAGES C CXX)

option(GRADC_TESTS "Build the test suites" ON)
option(GRADC_PYTHON "Build the Python package, as pip does" OFF)
option(GRADC_WERROR "Treat warnings in the source as errors" OFF)
option(CMAKE_UNITY_BUILD "Compile files in batches: faster from clean, slower after an edit" ON)
set(GRADC_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)

# A fused multiply-add that the compiler chose would make one function round differently in two places.
add_compile_options(-ffp-contract=off -fno-semantic-interposition)
if(GRADC_SANITIZE)
  add_compile_options(-fsanitize=${GRADC_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${GRADC_SANITIZE})
endif()

if(GRADC_PYTHON)
  # A conda environment on the PATH has a protoc and a fmt of its own, which do not match the system's libraries.
  set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
endif()
include(cmake/system_packages.cmake)
include(cmake/carried_files.cmake)
gradc_require_system_packages()
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

function(gradc_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow=local $<$<BOOL:${GRADC_WERROR}>:-Werror>
    # GCC 12 raises these falsely inside std::string and std::variant.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized> $<$<CXX_COMPILER_ID:Clang>:-Wno-unknown-warning-option>)
endfunction()

# The sources under the folder NAME, as the library gradc_NAME, which links the further arguments. They may include
# only the folders of the libraries that they link, and the build fails if they include another.
function(gradc_library name)
  string(REGEX REPLACE "/${name}$" "" parent ${CMAKE_CURRENT_SOURCE_DIR})
  if(name STREQUAL backends)  # Its subfolders are libraries of their own.
    file(GLOB files CONFIGURE_DEPENDS ${parent}/${name}/*.cpp ${parent}/${name}/*.h)
  else()
    file(GLOB_RECURSE files CONFIGURE_DEPENDS ${parent}/${name}/*.cpp ${parent}/${name}/*.h)
  endif()
  add_library(gradc_${name} STATIC ${files} ${name}.includes)
  target_include_directories(gradc_${name} PUBLIC ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(gradc_${name} PUBLIC ${ARGN})
  gradc_warnings(gradc_${name})
  set_property(GLOBAL APPEND PROPERTY GRADC_LIBRARIES gradc_${name})

  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/lib ${parent}/${name})
  set(allowed ${folder})
  foreach(library ${ARGN})
    get_property(below GLOBAL PROPERTY FOLDERS_OF_${library})
    list(APPEND allowed ${below})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_property(GLOBAL PROPERTY FOLDERS_OF_gradc_${name} ${allowed})
  set(script ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
  add_custom_command(OUTPUT ${name}.includes DEPENDS ${files} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DLIB=${PROJECT_SOURCE_DIR}/lib -DFOLDER=${folder} "-DALLOWED=${allowed}" "-DFILES=${files}" -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch ${name}.includes)
endfunction()

# Lets the target include `output`, a list of {name, text} initializers for the files in `folder`.
function(gradc_embed target folder output)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed_files.cmake)
  add_custom_command(OUTPUT ${output} COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DOUTPUT=${output} -P ${script}
                     DEPENDS ${files} ${script})
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${output})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_subdirectory(lib)
add_subdirectory(tools/gradc)
add_subdirectory(tools/package)
if(GRADC_PYTHON)
  add_subdirectory(tools/python)
endif()
if(GRADC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
