find_package(ZLIB REQUIRED)
gradc_library(formats gradc_graph ZLIB::ZLIB Threads::Threads)
# Lets the loops that draw random numbers vectorise. Neither flag changes a result.
set_source_files_properties(random.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
