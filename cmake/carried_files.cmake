# What every kind of package carries beside gradc's own files. Further arguments go to install().

# These find each other through their own $ORIGIN.
function(gradc_install_glslang folder)
  foreach(library ${GRADC_GLSLANG_LIBRARIES})
    file(REAL_PATH ${library} target)
    get_filename_component(name ${library} NAME)
    install(FILES ${target} DESTINATION ${folder} RENAME ${name} ${ARGN})
  endforeach()
endfunction()

# The notices of the libraries that are compiled in or carried.
function(gradc_install_notices folder)
  foreach(package libicu-dev libvulkan-volk-dev glslang-dev spirv-tools libspirv-cross-c-shared-dev
                  libhwy-dev libxbyak-dev libcli11-dev nlohmann-json3-dev)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${folder} RENAME ${package} OPTIONAL ${ARGN})
  endforeach()
endfunction()
