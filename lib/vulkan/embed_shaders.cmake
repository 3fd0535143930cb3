# cmake -DFOLDER=shaders -DOUTPUT=file -P embed_shaders.cmake: each file as a {name, text} initializer.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.comp ${FOLDER}/*.glsl)
file(WRITE ${OUTPUT} "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"glsl(${text})glsl\"},\n")
endforeach()
