gradc_suite(ops gradc_check)
