"""python -m tools.site"""

from helpers.base.files import PROJECT
from tools.site.building import build

print(f"Open {(build(PROJECT / 'build') / 'index.html').as_uri()}")
