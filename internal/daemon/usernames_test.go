package daemon

import "testing"

func TestUsersAreNamedAsWellAsNumbered(t *testing.T) {
	var names userNames
	<-names.ask(0).done
	<-names.ask(61999).done
	if got := names.describe(0) + ", " + names.describe(61999); got != "user 0 (root), user 61999" {
		t.Error(got)
	}
}
