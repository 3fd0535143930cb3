gradc_suite(library gradc::gradc)
