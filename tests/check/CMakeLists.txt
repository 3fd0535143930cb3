gradc_suite(check gradc_check)
