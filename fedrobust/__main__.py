from fedrobust.cli import launch

launch()
