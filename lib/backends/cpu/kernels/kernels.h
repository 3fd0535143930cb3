// Makes each kind of kernel ready to run.
#pragma once

#include <memory>

#include "backends/cpu/machine.h"

namespace gradc::cpu {

std::unique_ptr<Runner> prepare(const MapKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const RowKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const ContractionKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const CumulativeKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const ScatterKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const TopKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const EliminationKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const SubstitutionKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const FourierKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const AttentionKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare(const AttentionBackKernel& kernel, const Binding& binding);

// Whether it is done a row of the table at a time. Only then may it have a base.
bool adds_wide_rows(const ScatterKernel& kernel);

// Null unless the kernel only combines bools that lie side by side.
std::unique_ptr<Runner> prepare_logic(const MapKernel& kernel, const Binding& binding);
std::unique_ptr<Runner> prepare_byte_product(const ContractionKernel& kernel, const Binding& binding);
// Null unless the kernel multiplies blocks by a vector, or by rows that it can quantise.
std::unique_ptr<Runner> prepare_block_product(const ContractionKernel& kernel, const Binding& binding);
// Null unless the attention is bounded, and has few queries.
std::unique_ptr<Runner> prepare_short_attention(const AttentionKernel& kernel, const Binding& binding);
// Null unless the kernel is a depthwise convolution in one or two dimensions.
std::unique_ptr<Runner> prepare_channelwise(const ContractionKernel& kernel, const Binding& binding);
// Null unless the kernel is a convolution with small windows and many channels.
std::unique_ptr<Runner> prepare_convolution(const ContractionKernel& kernel, const Binding& binding);
// Gives back `direct`, which runs the same kernel, unless that is a convolution that gains from Winograd's transform.
std::unique_ptr<Runner> prefer_winograd(std::unique_ptr<Runner> direct, const ContractionKernel& kernel,
                                        const Binding& binding);

}  // namespace gradc::cpu
