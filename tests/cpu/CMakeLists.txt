gradc_suite(cpu gradc_cpu)
