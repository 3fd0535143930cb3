# gradc_library(cpu ...)
