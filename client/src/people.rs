//! Users, logins and the audit log.

use std::time::Duration;

use dunlin_common::api::{
    Account, AuditEntry, Login, LoginLink, NewLink, NewRole, NewUser, Redemption, Session, Spread,
};
use dunlin_common::{Result, ids};

use crate::Client;

/// Short, because another of the site's coordinators can be asked instead.
const SESSION_PATIENCE: Duration = Duration::from_secs(10);

impl Client {
    /// The one call that needs no token.
    pub fn login(&self, redemption: &Redemption) -> Result<Login> {
        self.post("/api/login", redemption)
    }

    pub fn session(&self) -> Result<Session> {
        let request = self.agent.get(self.at("/api/session")).config().timeout_global(Some(SESSION_PATIENCE)).build();
        self.parse(self.call(request)?)
    }

    pub fn logout(&self) -> Result<Spread> {
        self.delete("/api/session")
    }

    pub fn users(&self) -> Result<Vec<Account>> {
        self.get("/api/users")
    }

    pub fn add_user(&self, user: &NewUser) -> Result<Spread> {
        self.post("/api/users", user)
    }

    pub fn login_link(&self, user: &str, link: &NewLink) -> Result<LoginLink> {
        self.post(&user_path(user, "/links")?, link)
    }

    pub fn set_role(&self, user: &str, role: &NewRole) -> Result<Spread> {
        self.post(&user_path(user, "/role")?, role)
    }

    /// Ends all of a user's tokens.
    pub fn end_logins(&self, user: &str) -> Result<Spread> {
        self.delete(&user_path(user, "/logins")?)
    }

    pub fn remove_user(&self, user: &str) -> Result<Spread> {
        self.delete(&user_path(user, "")?)
    }

    /// The `last` entries, oldest first.
    pub fn audit(&self, user: Option<&str>, last: usize) -> Result<Vec<AuditEntry>> {
        let request = self.agent.get(self.at(&format!("/api/audit?last={last}")));
        self.parse(self.call(request.query_pairs(user.map(|user| ("user", user))))?)
    }
}

fn user_path(user: &str, rest: &str) -> Result<String> {
    ids::check_name("user", user).map(|()| format!("/api/users/{user}{rest}"))
}
