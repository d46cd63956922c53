import subprocess
import sys

from tuneoff import toolkit


def test_the_public_names_stay():
    assert set(toolkit.__all__) == {
        *("count_parameters", "ParameterCount", "parameter_report", "model_summary", "flops_per_token"),
        *("freeze_layers", "cast_model", "show_masks"),
        *("parse_dtype", "dtype_size", "to_tensors", "pad_sequences", "ones_like", "first_dim", "shape_of"),
        *("sample_size_bytes", "best_device", "device_name", "fast_dtype", "seed_everything", "free_memory"),
        *("limit_memory", "peak_memory", "measure_peak_flops", "describe_environment", "environment_report"),
    }


def test_importing_the_toolkit_does_not_load_transformers():
    program = "import sys, tuneoff.toolkit; print('transformers' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_the_callback_is_reached_from_a_bare_import():
    program = "import tuneoff; print(tuneoff.toolkit.trainer.MonitorCallback.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("MonitorCallback\n")
