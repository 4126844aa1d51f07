import pytest
import torch
from support.labelled_scans import untrained
from support.servers import Hub

from depthcontrast_hub import DepthContrastError, Predictor, hub
from depthcontrast_hub.predictor_config import PredictorConfig

REPO = "lab/rooms"


def test_a_predictor_loads_from_its_repository_and_then_offline(hub_server, tmp_path):
    predictor = Predictor(
        untrained("lidar_unet"), PredictorConfig("segmentation", ("road", "car"), ("dec0",))
    )
    hub.publish_folder(predictor.save_pretrained(tmp_path / "model"), REPO, token=Hub.TOKEN)
    for source, offline in ((REPO, False), (f"hf://{REPO}", True)):
        loaded = Predictor.from_pretrained(source, local_files_only=offline)
        assert loaded.config == predictor.config
        torch.testing.assert_close(loaded.state_dict(), predictor.state_dict(), rtol=0, atol=0)

    headless = {name: data for name, data in hub_server.files(REPO).items() if not name.startswith("head")}
    hub_server.commit("lab/headless", headless)
    with pytest.raises(DepthContrastError, match="lacks its head"):
        Predictor.from_pretrained("lab/headless")
