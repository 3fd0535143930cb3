gradc_suite(ops gradc_fuzz)
add_test(NAME fuzz_cpu COMMAND gradc fuzz --device cpu --count 1000)
add_test(NAME fuzz_vulkan COMMAND gradc fuzz --device vulkan --count 40)
