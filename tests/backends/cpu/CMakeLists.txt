gradc_suite(cpu gradc_cpu gradc_runtime)
