"""What can this machine do at best?"""

from gonogo.studies import Study

STUDY = Study("00_machine", always=True)
