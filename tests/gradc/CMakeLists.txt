gradc_suite(library gradc::gradc)

add_executable(fit_line ${PROJECT_SOURCE_DIR}/docs/embedding/fit_line.cpp)
target_link_libraries(fit_line PRIVATE gradc::gradc)
add_test(NAME library_example COMMAND fit_line ${PROJECT_SOURCE_DIR}/graphs/linear_regression.json cpu)
set_tests_properties(library_example PROPERTIES PASS_REGULAR_EXPRESSION "w = 1.000 2.000 3.000")
