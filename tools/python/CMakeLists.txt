# The Python package. `pip install ./tools/python` starts here, and the top-level project then comes back for the rest.
if(NOT TARGET gradc)
  cmake_minimum_required(VERSION 3.22)
  project(gradc_python NONE)
  if(NOT EXISTS ${CMAKE_SOURCE_DIR}/../../lib/gradc)
    message(FATAL_ERROR "tools/python needs the rest of the repository. Build a source archive from its root.")
  endif()
  add_subdirectory(../.. gradc)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_Development.Module_FOUND)
  gradc_fail_for_packages(python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}-dev)
endif()
find_package(nanobind CONFIG REQUIRED)

# The module and the command share one library, which is linked from the objects of the usual build.
get_property(libraries GLOBAL PROPERTY GRADC_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(gradc_core SHARED ${objects})
target_link_libraries(gradc_core PRIVATE ${libraries} PUBLIC fmt::fmt Threads::Threads)
target_include_directories(gradc_core INTERFACE ${PROJECT_SOURCE_DIR}/lib)
target_link_options(gradc_core PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-Bsymbolic-functions)
set_target_properties(gradc_core PROPERTIES OUTPUT_NAME gradc-core LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_executable(gradc_command $<TARGET_OBJECTS:gradc>)
target_link_libraries(gradc_command PRIVATE gradc_core)
set_target_properties(gradc_command PROPERTIES OUTPUT_NAME gradc LINKER_LANGUAGE CXX INSTALL_RPATH $ORIGIN/../lib)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# flag.cpp names the options in messages, so that they are the command's.
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN gradc ${sources} ../gradc/flag.cpp)
target_link_libraries(_native PRIVATE gradc_core)
# With hidden names, the module would have its own copy of each of the library's inline variables.
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib CXX_VISIBILITY_PRESET default)
get_target_property(nanobind_library _native LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF)
# A RUNPATH would hide the interpreter's own path. In conda, the system's older C++ runtime would then load first, and
# a later `import torch` would fail.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
target_compile_definitions(_native PRIVATE GRADC_VERSION="${PROJECT_VERSION}")
gradc_warnings(_native)

add_custom_command(OUTPUT ops.py DEPENDS _native write_ops.py VERBATIM
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/write_ops.py $<TARGET_FILE:_native> ops.py)
add_custom_target(gradc_python DEPENDS gradc_command ops.py)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY src/ DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ops.py DESTINATION gradc ${in_wheel})
install(TARGETS _native LIBRARY DESTINATION gradc ${in_wheel})
install(TARGETS gradc_core LIBRARY DESTINATION gradc/lib ${in_wheel})
install(TARGETS gradc_command RUNTIME DESTINATION gradc/bin ${in_wheel})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION gradc/licenses ${in_wheel})
file(GLOB nanobind_notice ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${nanobind_notice} DESTINATION gradc/licenses/nanobind ${in_wheel})
gradc_install_glslang(gradc/lib/gradc ${in_wheel})
gradc_install_notices(gradc/licenses ${in_wheel})
