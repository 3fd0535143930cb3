#include "tensor_io/csv.h"

#include "harness.h"

// The headings and categories are those of the seeds.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gradc;
  const Categories pets = {"cat", "d\"g", "#1"};
  for (const ColumnChoice& choice : {
           ColumnChoice{.picked = {"y", "x"}},
           ColumnChoice{.omitted = {"name"}, .categories_by_heading = {{"pet", pets}}, .allows_missing = true},
           ColumnChoice{.omitted = {"pet"}, .omitted_may_be_absent = true},
           ColumnChoice{.categories = pets},
           ColumnChoice{.allows_missing = true},
       }) {
    for (const std::optional<bool> header : {std::optional<bool>(), std::optional(size % 2 == 0)}) {
      allow_bad_input([&] {
        const HeadedTensor table = decode_table(own_copy_of(data, size), {.header = header, .columns = choice});
        table.place_of(table.values.size() - 1);
      });
    }
  }
  return fuzz_tensor_file(data, size, "input.csv");
}
