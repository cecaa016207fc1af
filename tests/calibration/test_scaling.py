import re

from calibration.scaling.__main__ import main


def test_kernels_scale_to_fewer_sms_and_between_the_measured_cards_within_the_targets(capsys):
    main()
    figures = re.findall(r"median error (\d+)%, worst (\d+)%", capsys.readouterr().out)
    *on_cards, resized = figures
    assert len(on_cards) == 3
    assert all(int(median) <= 10 and int(worst) <= 35 for median, worst in on_cards)
    assert int(resized[0]) <= 10
