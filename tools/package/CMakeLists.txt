# What `cmake --install` and `cpack` put in place. The folders are fixed, since gradc finds its glslang by a relative path.
include(CMakePackageConfigHelpers)

install(TARGETS gradc RUNTIME DESTINATION bin)
install(TARGETS gradc_shared EXPORT gradc LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(FILES ${PROJECT_SOURCE_DIR}/lib/gradc/gradc.h DESTINATION include/gradc)
install(EXPORT gradc NAMESPACE gradc:: FILE gradc-config.cmake DESTINATION lib/cmake/gradc)
write_basic_package_version_file(gradc-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gradc-config-version.cmake DESTINATION lib/cmake/gradc)

gradc_install_glslang(lib/gradc)

# Installs what `gradc generate WHAT` prints as folder/name.
function(gradc_install_generated what folder name)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${what}.generated)
  add_custom_command(OUTPUT ${output} COMMAND gradc generate ${what} --out ${output} DEPENDS gradc)
  target_sources(gradc_generated PRIVATE ${output})
  install(FILES ${output} DESTINATION ${folder} RENAME ${name})
endfunction()

add_custom_target(gradc_generated ALL)
gradc_install_generated(man share/man/man1 gradc.1)
gradc_install_generated(bash share/bash-completion/completions gradc)
gradc_install_generated(zsh share/zsh/vendor-completions _gradc)  # Where Debian looks under /usr.
gradc_install_generated(fish share/fish/vendor_completions.d gradc.fish)
gradc_install_generated(schema share/gradc graph.schema.json)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/zsh.generated DESTINATION share/zsh/site-functions RENAME _gradc)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/graphs DESTINATION share/gradc)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION share/doc/gradc)
install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md DESTINATION share/doc/gradc)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/gradc RENAME copyright)
gradc_install_notices(share/doc/gradc/third-party)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The gradc authors")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_DESCRIPTION "gradc compiles a graph of tensors, with its gradients, and runs it on the CPU or on Vulkan.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# The CPU back end needs neither.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libvulkan1, mesa-vulkan-drivers | vulkan-icd")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
include(CPack)
