// Tensor files. Read: .npy, .npz, .safetensors, .csv, IDX and ONNX's .pb. Written: the first three, and a folder of
// .npy.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "tensor/tensor.h"

namespace gradc {

// One tensor, in the file's own dtype and shape, and over a memory map where the format allows. From a file with
// members it takes `key`; with no key, the member `name`, or the only member if there is just one.
Tensor read_tensor(const std::filesystem::path& path, const std::string& name,
                   const std::optional<std::string>& key = std::nullopt, bool wants_column = false);  // See decode_csv.

struct TensorType {
  DType dtype;
  Shape shape;
};

// What a graph takes from the file when it declares neither: as read_tensor gives, but f32 for a CSV.
TensorType read_tensor_type(const std::filesystem::path& path, const std::string& name,
                            const std::optional<std::string>& key = std::nullopt);

// Every member of a file, or every .npy under a folder that write_tensors made (as "N/NAME" in its subfolders).
// A file that holds one nameless tensor gives it the name "".
NamedTensors read_tensors(const std::filesystem::path& path);

// To FILE.safetensors, FILE.npz, FILE.npy (one tensor only), or any other path as a folder of NAME.npy, with names
// escaped so that they stay inside it. Each file appears whole or not at all.
void write_tensors(const std::filesystem::path& path, const NamedTensors& tensors);

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  NamedTensors tensors;
  Metadata metadata;
};

Safetensors read_safetensors(const std::filesystem::path& path);
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);

}  // namespace gradc
