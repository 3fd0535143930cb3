gradc_suite(diagnose gradc_fuzz)
