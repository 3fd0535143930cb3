// Finds the windows of a convolution among a contraction's axes, and cuts up the work.
//
// The first depth axis is the channels, and the others are a window's taps. A *pixel* is a place in a channel. Pixels
// are numbered through each image in the order of memory, and then from image to image, so that each tap of a row's
// window is a fixed number of pixels after the window's first.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/kernels/product_plan.h"

namespace gradc::cpu {

struct ConvolutionPlan {
  ProductPlan product;  // Its `a` is the windows, and a block of its depth is every tap of `channel_block` channels.
  int64_t channel_block = 1;
  int64_t channel_stride = 0;
  Walk first_pixels;          // Of each row's window.
  std::vector<int64_t> taps;  // In pixels after that.
  int64_t window_pixels = 1;  // From a window's first pixel to its last.
  Walk pixels;                // Where each is in `a`, in elements after `origin`.
  int64_t origin = 0;

  int64_t pixels_under(int64_t row, int64_t rows) const {
    return first_pixels.at(row + rows - 1) - first_pixels.at(row) + window_pixels;
  }
};

// Empty unless small windows overlap, and there are enough channels and filters to repay copying the pixels.
std::optional<ConvolutionPlan> plan_convolution(ContractionKernel kernel, const Binding& binding);

}  // namespace gradc::cpu
