gradc_suite(support gradc_support)
