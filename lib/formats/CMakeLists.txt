# gradc_library(formats ...)
