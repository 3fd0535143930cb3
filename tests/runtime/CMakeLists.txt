gradc_suite(runtime gradc_runtime)
