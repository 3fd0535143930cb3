gradc_suite(formats gradc_formats)
