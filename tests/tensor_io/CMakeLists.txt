gradc_suite(tensor_io gradc_load)
