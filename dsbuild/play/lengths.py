"""OLD: import these from evaluation."""

from dsbuild.play.evaluation import is_cheap as is_cheap
from dsbuild.play.evaluation import play_until as play_until
