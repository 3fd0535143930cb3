# cmake -DLIB=lib -DFOLDER=ops -DALLOWED="ops;graph" -DFILES=... -P check_includes.cmake
# Fails if one of the files includes from a folder of LIB that is not allowed.
cmake_minimum_required(VERSION 3.22)
foreach(file ${FILES})
  file(STRINGS ${file} includes REGEX "^#include \".*/")
  foreach(include ${includes})
    # Each back end counts as a folder of its own, so that they do not know each other.
    string(REGEX MATCH "\"((backends/)?[a-z_]+)/" ignored "${include}")
    if(IS_DIRECTORY ${LIB}/${CMAKE_MATCH_1} AND NOT CMAKE_MATCH_1 IN_LIST ALLOWED)
      message(SEND_ERROR "${file}: ${include}: lib/${FOLDER} may not include lib/${CMAKE_MATCH_1}. See lib/CMakeLists.txt.")
    endif()
  endforeach()
endforeach()
