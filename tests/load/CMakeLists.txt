gradc_suite(load gradc_load)
