# Each library, and those that it may include. docs/architecture.md gives the job of each.
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
# ICU is linked statically, since loading it would cost every run a millisecond.
# The static code is not position-independent, so libgradc.so takes the shared one.
find_package(ICU REQUIRED i18n uc)
set(static_icu ${ICU_I18N_LIBRARY} ${ICU_UC_LIBRARY})
list(TRANSFORM static_icu REPLACE "\\.so$" ".a")
add_library(icu INTERFACE)
target_link_libraries(icu INTERFACE
  "$<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>,ICU::i18n;ICU::uc,${static_icu}>")

gradc_library(support fmt::fmt nlohmann_json::nlohmann_json icu Threads::Threads)
gradc_library(tensor gradc_support)
gradc_library(graph gradc_tensor)
gradc_library(autodiff gradc_graph)
gradc_library(ops gradc_autodiff)
gradc_library(device gradc_graph)
gradc_library(compiler gradc_autodiff gradc_device)
gradc_library(tensor_io gradc_tensor ZLIB::ZLIB)
gradc_library(model gradc_ops gradc_tensor_io)
add_subdirectory(onnx)
gradc_library(gguf gradc_model)
gradc_library(load gradc_onnx gradc_gguf)
add_subdirectory(backends)
gradc_library(optim gradc_autodiff)
gradc_library(runtime gradc_load gradc_optim gradc_compiler gradc_backends gradc_reference)
gradc_library(finetune gradc_runtime)
gradc_library(numerics gradc_reference)
gradc_library(diagnose gradc_numerics gradc_runtime)
gradc_library(mpi gradc_tensor ${CMAKE_DL_LIBS})
gradc_library(rows gradc_runtime)
gradc_library(train gradc_diagnose gradc_rows gradc_mpi)
gradc_library(decode gradc_rows)
gradc_library(against gradc_diagnose)
gradc_library(report gradc_against)
gradc_library(autotune gradc_diagnose)
gradc_library(fuzz gradc_diagnose)
gradc_library(regression gradc_diagnose)
add_subdirectory(gradc)

target_compile_options(gradc_ops PRIVATE -O1)  # Ops only describe graphs, and this compiles in half the time.
# Lets the loops that draw random numbers vectorise. Neither flag changes a result.
set_source_files_properties(model/random.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
set_source_files_properties(mpi/ordered_sum.cpp PROPERTIES COMPILE_OPTIONS -O3)  # Likewise its sums.
set_source_files_properties(train/agreement.cpp PROPERTIES COMPILE_DEFINITIONS GRADC_VERSION="${PROJECT_VERSION}")
gradc_embed(gradc_fuzz ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/device_checks device_check_files.inc)
gradc_embed(gradc_report ${CMAKE_CURRENT_SOURCE_DIR}/report/page report_files.inc)
gradc_embed(gradc_gguf ${CMAKE_CURRENT_SOURCE_DIR}/gguf/architectures architecture_files.inc)
