# Writes r_answers.json, R's side of each row in docs/coming-from.md. Run it from the root of the repository.
suppressMessages({library(survival); library(mclust); library(fields)})
example <- function(name) read.csv(paste0("examples/", name, ".csv"), comment.char = "#")
geyser <- example("faithful"); shop <- example("shop"); fans <- example("genfan"); caps <- example("capacitors")
level <- example("portpirie")$level
caps$cell <- paste(caps$temp, caps$volts); shop$small <- pmin(shop$items, 3); shop$hour <- as.numeric(sub(":.*", "", shop$arrived))
row <- seq_len(nrow(shop)) - 1
shop$survey <- 0.5 + row %% 4
sites <- data.frame(x = row %% 17, y = row %/% 17, z = geyser$waiting[row + 1] / 10 + 2 * sin(row %% 17 / 3) + cos(row %/% 17 / 2))[1:150, ]
answers <- list(
  gamma = c(dgamma(3, 2, 0.5), pgamma(3, 2, 0.5), qgamma(0.9, 2, 0.5)),
  tails = c(pgamma(3, 2, 0.5, lower.tail = FALSE), pgamma(3, 2, 0.5, log.p = TRUE), pgamma(3, 2, 0.5, lower.tail = FALSE, log.p = TRUE)),
  fitdistr = MASS::fitdistr(shop$spent, "gamma", lower = 0.01)$estimate,
  fitdist = fitdistrplus::fitdist(shop$spent, "weibull", control = list(reltol = 1e-14))$estimate,
  fgev = evd::fgev(level, control = list(reltol = 1e-14))$estimate,
  fitdistcens = fitdistrplus::fitdistcens(data.frame(left = fans$lower, right = fans$upper), "lnorm", control = list(reltol = 1e-14))$estimate,
  lm = coef(summary(lm(spent ~ I(items^2) + factor(till), shop)))[c(1, 3, 4, 2), 1:2],
  glm = coef(summary(glm(spent ~ log(items), Gamma("log"), shop)))[, 1:2],
  glm_inverse = coef(glm(spent ~ log(items), Gamma, shop)),
  glm.nb = with(MASS::glm.nb(round(spent) ~ items, shop), c(coefficients, theta)),
  lm_weights = coef(summary(lm(spent ~ items, shop, weights = 1 / items)))[, 1:2],
  svyglm = coef(summary(survey::svyglm(spent ~ items, survey::svydesign(~1, weights = ~survey, data = shop))))[, 1:2],
  cbind = coef(summary(glm(cbind(small, items - small) ~ spent, binomial, shop)))[, 1:2],
  survfit = with(summary(survfit(Surv(hours, failed) ~ temp, caps, conf.type = "log-log"), times = 1000), cbind(surv, lower, upper)[2, ]),
  survdiff = survdiff(Surv(hours, failed) ~ volts, caps)$chisq,
  survreg = with(survreg(Surv(hours, failed) ~ temp + volts, caps), c(coefficients, scale)),
  lmer = with(list(m = lme4::lmer(hours ~ volts + (1 | cell), caps)), c(lme4::fixef(m), sigma(m), sqrt(lme4::VarCorr(m)$cell))),
  lmer_ml = logLik(lme4::lmer(hours ~ volts + (1 | cell), caps, REML = FALSE)),
  glmer = with(list(m = lme4::glmer(round(spent) ~ items + (1 | till), shop, poisson, nAGQ = 9)), c(lme4::fixef(m), sqrt(lme4::VarCorr(m)$till))),
  glmmTMB = with(list(m = glmmTMB::glmmTMB(spent ~ log(items) + (1 | till), shop, Gamma("log"))), c(glmmTMB::fixef(m)$cond, logLik(m))),
  gam = predict(mgcv::gam(waiting ~ s(eruptions), data = geyser, method = "REML"), list(eruptions = c(2, 3.5, 4.5))),
  gam_te = predict(mgcv::gam(spent ~ te(items, hour), data = shop, method = "REML"), list(items = c(2, 4), hour = c(12, 22))),
  gam_cc = predict(mgcv::gam(waiting ~ s(eruptions, bs = "cc"), data = geyser, knots = list(eruptions = c(1.5, 5.5)), method = "REML"), list(eruptions = c(2, 4.5))),
  anova = anova(lm(spent ~ items, shop), lm(spent ~ items + hour, shop))$`Pr(>F)`[2],
  nls = coef(summary(nls(waiting ~ maximum * eruptions / (half + eruptions), geyser, list(maximum = 100, half = 2))))[, 1:2],
  Mclust = with(Mclust(geyser, verbose = FALSE, control = emControl(tol = 1e-10)), c(G, bic)),
  normalmixEM = with(mixtools::normalmixEM(geyser$waiting, mu = c(50, 80), sigma = c(5, 5), epsilon = 1e-12), c(lambda, mu, sigma)),
  density = bw.SJ(shop$spent, nb = 1e5, tol = 1e-8),
  krige = unlist(gstat::krige(z ~ 1, ~x + y, sites, data.frame(x = 4.5, y = 2.5), gstat::vgm(2, "Exp", 3, 1), debug.level = 0)[3:4]),
  spatialProcess = fields::spatialProcess(sites[1:2], sites$z, smoothness = 1.5, mKrig.args = list(m = 1))$summary["lnProfileLike.FULL"]
)
lines <- sprintf('  "%s": [%s]', names(answers), sapply(answers, function(x) paste(signif(as.numeric(x), 8), collapse = ", ")))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/interop/r_answers.json")
