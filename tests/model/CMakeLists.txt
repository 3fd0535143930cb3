gradc_suite(model gradc_load)
