gradc_suite(compiler gradc_runtime)
