from fairseq.tasks.translation import TranslationConfig, TranslationTask

from benchmarks.workloads import Workload, read_split
from trunsum.data.prepared import PreparedData
from trunsum.plugin.dataset import PairDataset
from trunsum.serialization.metadata import ModelMetadata


def test_workload_has_same_ids_in_stock_and_trunsum_formats(data, tmp_path):
    full_data, max_positions = PreparedData(data), 12
    splits = [read_split(full_data, name, "train", range(0, 50, 3)) for name in full_data.corpora]
    workload = Workload(tmp_path, full_data.vocabulary, max_positions, lambda: splits)

    subset = PreparedData(workload.trunsum_directory)
    dataset = PairDataset(
        subset,
        "train",
        ModelMetadata.from_prepared_data(subset, "train", (max_positions, max_positions), False),
    )
    task = TranslationTask.setup_task(
        TranslationConfig(
            data=str(workload.stock_directory), dataset_impl="mmap", required_seq_len_multiple=1
        )
    )
    task.load_dataset("train")
    stock = task.dataset("train")

    assert len(task.source_dictionary) == len(full_data.vocabulary)
    assert len(stock) == len(dataset) and dataset.truncated_count
    for index in range(len(dataset)):
        assert stock[index]["source"].tolist() == dataset[index].source
        assert stock[index]["target"].tolist() == dataset[index].target
    sources, targets = workload.read_lengths("train")
    assert (sources == dataset.source_lengths).all() and (targets == dataset.target_lengths).all()
