# cmake -DFOLDER=shaders -DOUTPUT=file -P embed_files.cmake: each file as a {name, text} initializer.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*)
file(WRITE ${OUTPUT} "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
