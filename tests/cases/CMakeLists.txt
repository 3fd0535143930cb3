foreach(device cpu ref vulkan)
  add_test(NAME cases_${device} COMMAND gradc test ${PROJECT_SOURCE_DIR}/graphs/cases --device ${device})
endforeach()
